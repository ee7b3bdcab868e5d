"""Graders as users write them, good and bad. Child processes import this file."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

print("loading my grader")


def obey(attempt):
    """Does what the output says."""
    command, _, argument = attempt.text.partition(" ")
    if command == "report":
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        Path(argument + ".new").write_text(f"{os.getpid()} {helper.pid}")
        os.rename(argument + ".new", argument)
        time.sleep(60)
    if command == "sleep":
        time.sleep(float(argument))
    if command == "spin":
        return 9**9**9 > 0
    if command == "grow":
        hoard = []
        for _ in range(int(argument)):
            hoard.append(b"x" * 2**20)
        time.sleep(0.5)
    if command == "raise":
        raise KeyError(argument)
    if command == "exit":
        sys.exit(3)
    if command == "crash":
        os._exit(3)
    if command == "print":
        print("noise")
        os.write(1, b"more noise\n")
    main = threading.current_thread() is threading.main_thread()
    return {"score": 1.0, "abstain": None, "refuse": False}.get(command, main)


def within_tolerance(attempt):
    if attempt.answer is None:
        return False
    return abs(float(attempt.answer) - float(attempt.gold)) <= attempt.row["tolerance"]


def two_arguments(output, gold):
    return output == gold


def abstain_on_odd(attempt):
    return None if int(attempt.answer) % 2 else attempt.answer == attempt.gold
