"""The export formats, by name."""

from rollout.export.formats.format import Format
from rollout.export.formats.math_shepherd import MathShepherd
from rollout.export.formats.preference import Preference
from rollout.export.formats.revision import Revision
from rollout.export.formats.rise import Rise
from rollout.export.formats.sft import Sft
from rollout.export.formats.stepwise import Stepwise
from rollout.export.formats.unpaired import Unpaired
from rollout.export.formats.verl import Verl

FORMATS: dict[str, type[Format]] = {
    "sft": Sft,
    "preference": Preference,
    "unpaired": Unpaired,
    "stepwise": Stepwise,
    "math_shepherd": MathShepherd,
    "revision": Revision,
    "rise": Rise,
    "verl": Verl,
}
