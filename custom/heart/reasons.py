"""Why a measurement can be blank: each check's name, what it tells the user, and what it spoils."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from custom.heart.measures import MEASURES

Raised = Mapping[str, bool]  # by the name of a reason, whether it holds


class Reason(NamedTuple):
    text: str
    spoils: str = ""  # the words of `Measure.needs` that it speaks against

    @property
    def blanks(self) -> list[str]:
        """The measures that it leaves blank."""
        spoiled = set(self.spoils.split())
        return [name for name, measure in MEASURES.items() if spoiled.intersection(measure.needs.split())]


# Reasons to distrust the scan or its masks. These appear in the column `flags`.
FLAGS = {
    "rejected": Reason("The reader has rejected the study.", "lv rv beat long_axes"),
    "no_heart": Reason("No heart was found: no ring of myocardium lies around an LV. Check the scan.", "lv rv beat"),
    "single_slice": Reason("One slice gives no volumes.", "lv rv beat"),
    "single_frame": Reason("One frame shows no heartbeat.", "beat"),
    "phases_outside": Reason("The cine has no such frames as ed_frame and es_frame state. Correct them.", "lv rv beat"),
    "partial_cycle": Reason(
        "The frames cover only part of a heartbeat. Give the whole cine, or state ed_frame and es_frame.",
        "beat wall",
    ),
    "incomplete_stack": Reason(
        "The slices do not cover the ventricles from base to apex, or lie over 20 mm apart.", "lv rv"
    ),
    "missing_base": Reason("The stack begins below the base of the ventricles. Give its basal slices.", "lv rv"),
    "doubtful_base": Reason(
        "The first slice seems to lie below the base of the ventricles. Give the basal slices, or confirm the values "
        "if there are none.",
        "lv rv",
    ),
    "open_apex": Reason("The last slice still shows the LV's cavity. Its volumes may be a few percent too small."),
    "too_long": Reason(
        "The LV is too long for its width. Check the distance between slices, and for repeats.", "lv rv"
    ),
    "repeated_slice": Reason("A slice is in the stack twice. Take one out.", "lv rv"),
    "broken_stack": Reason(
        "The slices do not follow each other from base to apex: some are out of order, missing or spoiled.", "lv rv"
    ),
    "out_of_step": Reason(
        "The slices do not beat together, as when a scan is not gated. Confirm the values if it is the heart itself.",
        "beat wall",
    ),
    "empty_mask": Reason("The LV was not found in every frame.", "lv"),
    "no_myocardium": Reason("The myocardium was not found at end-diastole or end-systole.", "wall"),
    "broken_ring": Reason("The myocardium does not enclose the LV in a slice between base and apex.", "lv"),
    "missing_slice": Reason("The LV is absent from a slice between two that have it.", "lv"),
    "cut_off": Reason("The LV touches the edge of the image.", "lv"),
    "jagged_curve": Reason("The LV's volume jumps at end-diastole or end-systole.", "lv"),
    "rough_curve": Reason("The LV's volume jumps between frames.", "lv_curve"),
    "mass_not_conserved": Reason("The myocardium's volume differs by over 60% between the two phases.", "lv"),
    "out_of_range": Reason("The LV has a value that no heart has. Check its mask.", "lv"),
    "wrong_size": Reason(
        "The heart has an impossible size. Check the voxel size, or give a child's height and weight.", "lv rv"
    ),
    "rv_empty_mask": Reason("The RV was not found in every frame.", "rv"),
    "rv_missing_slice": Reason("The RV is absent from a slice between two that have it.", "rv"),
    "rv_cut_off": Reason("The RV touches the edge of the image.", "rv"),
    "rv_jagged_curve": Reason("The RV's volume jumps at end-diastole or end-systole.", "rv"),
    "rv_out_of_phase": Reason("The LV's faults hide end-diastole and end-systole. State ed_frame and es_frame.", "rv"),
    "rv_out_of_range": Reason(
        "The RV has a value that no heart has, or ejects far less than the LV. Check its base.", "rv"
    ),
    "unequal_strokes": Reason(
        "One ventricle ejects over twice what the other does. Check the basal slices; if they are right, "
        "a valve leaks or blood is shunted.",
        "rv_stroke",
    ),
}
# What can be wrong with the LV in one long-axis view. Its flag begins with the view, as in `4ch_unsteady`.
VIEW_FAULTS = {
    "no_ventricle": "The {} does not show, in every frame, one long LV in a wall that is open only at its base.",
    "misnamed": "The {} shows the chambers of another view. Correct its name.",
    "cut_off": "In the {}, the LV touches the edge of the image.",
    "unsteady": "In the {}, the LV's outline jumps between frames.",
    "partial_cycle": "The {} covers only part of a heartbeat.",
    "implausible": "In the {}, the LV's wall has a thickness or a motion that no heart has.",
}
_OF_VIEW = {"2ch": "2ch mean", "3ch": "", "4ch": "4ch mean"}
FLAGS |= {
    f"{view}_{fault}": Reason(text.format(view) + " It is left out." * (not spoils), spoils)
    for view, spoils in _OF_VIEW.items()
    for fault, text in VIEW_FAULTS.items()
}
FLAGS |= {
    "views_disagree": Reason(
        "The 2ch, the 4ch and the stack do not show the same LV, in place or in size. Check that they are of one "
        "patient and rightly named, that neither long axis misses the apex, and their outlines.",
        "long_axes",
    ),
    "3ch_disagrees": Reason("The 3ch does not show the same LV as the other views. It is left out."),
    "2ch_la": Reason("In the 2ch, the left atrium is cut off, unsteady or not found in every frame.", "la"),
    "4ch_la": Reason("In the 4ch, the left atrium is cut off, unsteady or not found in every frame.", "la"),
    "atria_disagree": Reason("The left atrium is over twice as large in one view as in the other.", "la"),
    "4ch_ra": Reason("The right atrium is cut off, unsteady or not found in every frame.", "ra tricuspid"),
    "4ch_rv": Reason("In the 4ch, the RV or its valve is unsteady or not found in every frame.", "tricuspid"),
}
# Why a value can be absent from a heart that is in no doubt.
GAPS = {
    "no_stack": Reason("The study has no short-axis stack.", "lv rv"),
    "no_cine": Reason("Only end-diastole and end-systole were given.", "rate lv_curve rv_curve"),
    "no_timing": Reason("The file does not give the time between frames.", "rate lv_curve rv_curve"),
    "open_cycle": Reason("The cine stops before the heartbeat ends, as with prospective gating.", "filling"),
    "no_heart_rate": Reason("The file does not give the heart rate, and the frames span no whole beat.", "rate"),
    "coarse_frames": Reason("Frames over 65 ms apart miss the peak rates.", "lv_curve rv_curve"),
    "rv_rough_curve": Reason("The RV's volume jumps between frames.", "rv_curve"),
    "no_septum": Reason("No RV lies against the LV to place the segments by.", "segments"),
    "few_rings": Reason("Too few slices have a closed ring of myocardium.", "segments"),
    "no_long_axis": Reason("No long axis can be measured.", "long_axes"),
    "no_2ch": Reason("The study has no 2ch cine.", "2ch"),
    "no_4ch": Reason("The study has no 4ch cine.", "4ch"),
    "no_la": Reason("The masks have no left atrium.", "la"),
    "no_ra": Reason("The 4ch's mask has no right atrium.", "ra"),
    "no_tricuspid": Reason("The 4ch's mask has no RV.", "tricuspid"),
}
REASONS = FLAGS | GAPS
# A reader may confirm the values that any other flag has blanked. After these, there is no possible value to confirm.
FINAL = {"rejected", "no_heart", "single_slice", "single_frame", "phases_outside", "out_of_range", "wrong_size"}


def blanked(raised: Raised, confirmed: Collection[str] = ()) -> set[str]:
    """The measures that these reasons leave blank."""
    return {measure for measures in explain(raised, confirmed).values() for measure in measures}


def explain(raised: Raised, confirmed: Collection[str] = ()) -> dict[str, list[str]]:
    """Every flag, and each gap that explains something more. A measure stands under the first reason against it."""
    reasons: dict[str, list[str]] = {}
    for name in filter(raised.get, REASONS):
        blanks = [] if name in confirmed and name in FLAGS.keys() - FINAL else REASONS[name].blanks
        unexplained = [blank for blank in blanks if not any(blank in told for told in reasons.values())]
        if unexplained or name in FLAGS:
            reasons[name] = unexplained
    return reasons
