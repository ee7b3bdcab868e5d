"""The `none` and `judge` graders, as far as a grader replica takes part in them."""

from rollout.grading.contract import Attempt, Grade, Grader


class Ungraded(Grader):
    """Prompts go as they are written, and outputs get no answer and no label."""

    concurrency = 256

    async def grade(self, attempt: Attempt) -> Grade:
        return Grade("no_gold")


class LeftToJudge(Ungraded):
    """The judge is a model role, which settles what is undecided. See `context/model_judge.py`."""

    async def grade(self, attempt: Attempt) -> Grade:
        return Grade("undecided" if attempt.text.strip() else "unanswered")
