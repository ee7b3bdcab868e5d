"""The export formats, by name."""

from rollout.exports.formats.format import ExportFormat
from rollout.exports.formats.math_shepherd import MathShepherdText
from rollout.exports.formats.preference import Preference
from rollout.exports.formats.revision import Revision
from rollout.exports.formats.rise import Rise
from rollout.exports.formats.sft import Sft
from rollout.exports.formats.stepwise import Stepwise
from rollout.exports.formats.unpaired import Unpaired
from rollout.exports.formats.verl import Verl

FORMATS: dict[str, type[ExportFormat]] = {
    "sft": Sft,
    "preference": Preference,
    "unpaired": Unpaired,
    "stepwise": Stepwise,
    "math_shepherd": MathShepherdText,
    "revision": Revision,
    "rise": Rise,
    "verl": Verl,
}
