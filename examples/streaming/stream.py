"""Feeds a recording to a board, one reading at a time. Usage: stream.py [BOARD]"""

import sys
from pathlib import Path

import numpy as np

import microdeploy

HERE = Path(__file__).parent


def accuracy(session: microdeploy.Session, keeps_state: bool) -> float:
    recording = np.load(HERE / "recording.npz")
    answers = []
    for reading in recording["reading"]:
        if not keeps_state:
            session.reset()
        (fast,) = session.run(reading)
        answers.append(fast.item() > 0.5)
    return float(np.mean(answers == recording["labels"]))


def main() -> None:
    board = sys.argv[1] if len(sys.argv) > 1 else "host"
    with microdeploy.Deployment(HERE / "vibration.tflite", board=board).open_session() as session:
        print(f"With state: {accuracy(session, keeps_state=True):.1%} right")
        print(f"Without: {accuracy(session, keeps_state=False):.1%} right")


if __name__ == "__main__":
    main()
