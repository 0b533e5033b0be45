"""From CSV logs to a gesture recognizer that is validated, a reading at a time, on an nRF52840."""

from examples.commands import start, tinykiln
from examples.gestures.motions import RATE, save_logs


def run(quick: bool) -> None:
    save_logs("logs", sessions=5 if quick else 12, seconds=4 if quick else 8, seed=0)
    save_logs("new_logs", sessions=2, seconds=4, seed=1)

    # The channels and the classes come from the files, and each channel gets a scale of its own.
    shortened = "--size 0.125 --epochs 8 --learning-rate 0.01" if quick else "--max-flash 32KiB"
    tinykiln(
        f"fit tcn --data logs --input {RATE} --stride {RATE // 2} --sample-rate {RATE} "
        f"--board nrf52840dk {shortened} -o gestures.keras"
    )
    # The .tflite records the stride, the scales and the names, so it needs no options from here on.
    board = "host" if quick else "nrf52840dk --emulate"
    tinykiln(f"flash gestures.tflite --board {board} --data new_logs --samples 70")
    if not quick:
        tinykiln("export gestures.tflite --board nrf52840dk -o library")


if __name__ == "__main__":
    start("gestures", run)
