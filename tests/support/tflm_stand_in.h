/* Stands in for TFLite Micro's headers, so that tests can compile, link and run the code around
 * the interpreter. It runs one model whatever it is given: a RESHAPE of tensor 0 into tensor 1,
 * which then spoils its input as the real planner's reuse of memory may. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* As in micro_log.h. The test's archive is a release build, which does not define the function. */
#ifdef TF_LITE_STRIP_ERROR_STRINGS
#define MicroPrintf(...) (void)0
#else
void MicroPrintf(const char *format, ...);
#endif

enum TfLiteStatus { kTfLiteOk, kTfLiteError };
#define TF_LITE_ENSURE_STATUS(call) \
    if ((call) != kTfLiteOk) return kTfLiteError

struct TfLiteTensor {
    union { char *raw; } data;
    size_t bytes;
};
struct TfLiteIntArray { int data[1]; };
struct TfLiteNode { TfLiteIntArray *outputs; };
struct TfLiteContext {
    TfLiteTensor *(*GetEvalTensor)(TfLiteContext *, int);
    TfLiteTensor tensors[2];
};
struct TFLMRegistration { TfLiteStatus (*invoke)(TfLiteContext *, TfLiteNode *); };

/* The test's archive defines this. */
extern "C" void stand_in_copy(char *to, const char *from, size_t bytes);

namespace tflite {

enum BuiltinOperator { BuiltinOperator_RESHAPE };
inline const void *GetModel(const void *array) { return array; }

template <unsigned> struct MicroMutableOpResolver {
    TFLMRegistration reshape;
    volatile bool added = false;

    const TFLMRegistration *FindOp(BuiltinOperator) const { return &reshape; }
    TfLiteStatus AddReshape()
    {
        if (added) {
            MicroPrintf("the operator was added twice");
            return kTfLiteError;
        }
        added = true;
        reshape.invoke = [](TfLiteContext *context, TfLiteNode *) {
            const TfLiteTensor &input = context->tensors[0];
            stand_in_copy(context->tensors[1].data.raw, input.data.raw, input.bytes);
            memset(input.data.raw, 0, input.bytes);
            return kTfLiteOk;
        };
        return kTfLiteOk;
    }
};

struct MicroAllocator {
    char input[16], output[16];

    static MicroAllocator *Create(void *arena, size_t) { return static_cast<MicroAllocator *>(arena); }
};

struct MicroInterpreter {
    const TFLMRegistration &reshape;
    TfLiteContext context;

    MicroInterpreter(const void *, const MicroMutableOpResolver<1> &resolver, MicroAllocator *arena)
        : reshape(resolver.reshape),
          context{[](TfLiteContext *self, int index) { return &self->tensors[index]; },
                  {{{arena->input}, 16}, {{arena->output}, 16}}}
    {
    }
    TfLiteStatus AllocateTensors() { return kTfLiteOk; }
    TfLiteTensor *input(size_t) { return &context.tensors[0]; }
    TfLiteTensor *output(size_t) { return &context.tensors[1]; }
    TfLiteStatus Invoke()
    {
        TfLiteIntArray outputs = {{1}};
        TfLiteNode node = {&outputs};
        return reshape.invoke(&context, &node);
    }
};

} // namespace tflite
