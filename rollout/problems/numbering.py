"""How a file's golds name its options, which one row often cannot tell."""

from collections.abc import Callable, Iterable
from functools import cached_property

from rollout.errors import UsageError
from rollout.problems.choices import NOT_OPTIONS, READINGS, Options


class Numbering:
    def __init__(self, setting: str | None, golds: Callable[[], Iterable[tuple[Options, str]]]):
        """`golds` gives those of the whole file. It is called at most once, if a row needs it."""
        self._setting = setting
        self._golds = golds

    def letters(self, options: Options, gold: str) -> str:
        """The letter of the option that `gold` names, or several, as in "A, D"."""
        fits = options.readings(gold, self._setting)
        if not fits:
            raise UsageError(f'the gold "{gold[:60]}" names none of the options; {NOT_OPTIONS}')
        if not self._setting and (gold.isdecimal() or len(set(fits.values())) > 1):
            fits = self._as_in_the_file(gold, fits)
        meanings = sorted(set(fits.values()))
        if len(meanings) == 1 and meanings[0]:
            if not all(options.texts[ord(one) - ord("A")] for one in meanings[0].split(", ")):
                raise UsageError(f'the gold "{gold[:60]}" names an option that is empty')
            return meanings[0]
        if len(fits) == 1:
            raise UsageError(f'the gold "{gold[:60]}" is the text of two options; give a letter')
        raise UsageError(
            f'the gold "{gold[:60]}" may mean {" or ".join(filter(None, meanings))}, and the rest '
            f"of the file does not tell which; set problems.choice_gold to {' or '.join(fits)}"
        )

    def _as_in_the_file(self, gold: str, fits: dict[str, str]) -> dict[str, str]:
        if list(fits) == ["letter"]:
            return fits
        for_numbers, for_words = self._possible
        possible = for_numbers & for_words or (for_numbers if gold.isdecimal() else for_words)
        if not possible and gold.isdecimal():
            raise UsageError(
                f'the gold "{gold[:60]}" fits {" or ".join(fits)}, and others in the file do not; '
                "correct the golds, or set problems.choice_gold to see which are at fault"
            )
        return {name: letters for name, letters in fits.items() if name in possible} or fits

    @cached_property
    def _possible(self) -> tuple[set[str], set[str]]:
        """The readings that fit every gold that is a whole number, and every other gold."""
        for_numbers, for_words = set(READINGS), set(READINGS)
        for options, gold in self._golds():
            fits = options.readings(gold)
            if fits and not gold.isdecimal():
                for_words.intersection_update(fits)
            elif fits and "letter" not in fits:  # A file's own labels may be numbers.
                for_numbers.intersection_update(fits)
        return for_numbers, for_words
