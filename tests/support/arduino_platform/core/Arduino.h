/* As much of an Arduino core as the runner uses. On this computer it behaves as an ESP32's. */
#include <stddef.h>
#include <stdint.h>

class Stream {
public:
    explicit constexpr Stream(bool is_wired) : is_wired(is_wired) {}
    void setRxBufferSize(size_t) {}
    void begin(unsigned long) { has_begun = true; }
    int available();
    int read();
    size_t write(const uint8_t *bytes, size_t count);
    void flush();

private:
    bool is_wired;
    bool has_begun = false;
    uint8_t unsent[512] = {};
    size_t unsent_count = 0;
};

extern Stream Serial, Serial0;

struct EspClass {
    uint32_t getCycleCount();
};
extern EspClass ESP;

unsigned long millis();
unsigned long micros();
void delay(unsigned long milliseconds);
void yield();
void setup();
void loop();
