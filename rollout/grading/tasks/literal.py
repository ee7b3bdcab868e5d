"""What the graders share whose answers are the same only when they are spelled the same."""

from rollout.config.grader import GraderConfig


class Literal:
    reads_text = False
    progress = 0

    def __init__(self, config: GraderConfig) -> None:
        pass

    async def group(self, answers: list[str]) -> list[int]:
        return list(range(len(answers)))

    def close(self) -> None:
        pass
