"""From folders of WAV files to a keyword spotter that is validated from raw PCM on an nRF52840."""

from examples.commands import start, tinykiln
from examples.keywords.voices import save_clips, save_talk


def run(quick: bool) -> None:
    save_clips("words", 30 if quick else 120, seed=0)
    save_clips("new_words", 3 if quick else 15, seed=1)
    save_talk("talks", 6 if quick else 60, seed=2)

    # The input, the classes and the sample rate all come from the files.
    shortened = "--size 0.1 --epochs 25 --learning-rate 0.01" if quick else "--max-flash 48KiB"
    tinykiln(
        f"fit ds-cnn --data words --features logmel --board nrf52840dk {shortened} "
        "-o keywords.keras"
    )
    # The .tflite records the front end and the names, so it needs no options from here on.
    board = "host" if quick else "nrf52840dk --emulate"
    tinykiln(
        f"flash keywords.tflite --board {board} --data new_words --samples {12 if quick else 60}"
    )
    tinykiln("monitor keywords.tflite --smoothing 2 --recordings talks --plot thresholds.svg")
    if not quick:
        tinykiln("export keywords.tflite --board nrf52840dk -o library")
        tinykiln("monitor keywords.tflite --smoothing 2 --threshold 0.8 -o library")


if __name__ == "__main__":
    start("keywords", run)
