"""Graders as a user writes them."""

import asyncio
import os
from pathlib import Path

from rollout.grading.contract import Found, Grade, Grader


class LastWord(Grader):
    prompt = "{{ problem }}\nEnd with one word."

    def ungradable(self, problem):
        return "it has no gold" if problem.gold is None else None

    def extract(self, output, problem):
        return Found(output.text.split()[-1]) if output.text.strip() else None

    async def group(self, answers):
        return [len(answer) for answer in answers]

    async def grade(self, attempt):
        await asyncio.sleep(0)
        if attempt.answer == attempt.gold:
            return Grade(True, reward=1)
        return Grade(False, reward=0.25, feedback=f"It is not {attempt.answer}.")


class InAChild(Grader):
    def grade(self, attempt):
        while attempt.text == "spin":
            pass
        return Grade(True, feedback=str(os.getpid()))


class Gated(Grader):
    """Each grade waits for the file that its row names."""

    concurrency = 2

    async def grade(self, attempt):
        while not os.path.exists(attempt.row["gate"]):
            await asyncio.sleep(0.1)
        return True


class NoGrader:
    pass


async def as_told(attempt):
    if attempt.text == "hang":
        await asyncio.Event().wait()
    return eval(attempt.text)


async def counted(attempt):
    """Notes each call beside the input, and fails on the third text while a file says so."""
    folder = Path(attempt.row["folder"])
    calls = folder / "calls"
    if (folder / "broken").exists() and calls.read_text().count("\n") == 2:
        raise OSError("the service is down")
    with calls.open("a") as file:
        file.write(f"{attempt.text!r}\n")
    return Grade(False, reward=len(attempt.text), feedback="Longer.")
