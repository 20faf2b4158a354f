"""The `nbperc fmri` command."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
lazy from rich.console import Console

from nbperc.cli.compare import add_study_flags, run_comparison
from nbperc.utils.extras import require_extra
lazy from nbperc import catalog
lazy from nbperc.comparison.store import check_output_directory
lazy from nbperc.fmri import SphereFeatures, attachments, make_demo, sphere_folds
lazy from nbperc.fmri.design import DesignReader
lazy from nbperc.fmri.folds import compute_guard_frames
lazy from nbperc.fmri.images import ImageSeries

_DEFAULT_SEED_COUNT = 10  # Fewer than in `nbperc compare`, because each seed runs every fold.
_TEXT_SUFFIXES = ".tsv", ".txt", ".csv"
_NUMBER_PATTERN = r"\s*[+\-]?(\d+\.?\d*|\.\d+)\s*"

# Section headings in the help.
_CONDITIONS, _SPHERES, _FOLDS = "Conditions", "Spheres", "Cross-validation"


def _define_flag(section: str, metavar: str | None, help_text: str, *names: str, **kwargs: Any) -> Any:
    return Option(*names, metavar=metavar, help=help_text, rich_help_panel=section, **kwargs)


@add_study_flags
def run_fmri_study(
    images: Annotated[list[Path] | None, Argument(help="4-D NIfTI images on one grid.", show_default=False)] = None,
    *,
    demo: Annotated[bool, Option("--demo", help="Use a synthetic scan with known activations.")] = False,
    learner: Annotated[
        list[str] | None,
        Option("--learner", "--learners", "-l", metavar="NAME", help="A learner or family, as in compare; repeatable."),
    ] = None,
    labels: Annotated[
        list[Path] | None, _define_flag(_CONDITIONS, "FILE", "One line per frame: its label and optionally its run.")
    ] = None,
    events: Annotated[
        list[Path] | None, _define_flag(_CONDITIONS, "FILE", "BIDS events.tsv; by default the one next to each image.")
    ] = None,
    column: Annotated[
        str | None, _define_flag(_CONDITIONS, "NAME", "Condition column of the event files.", show_default="trial_type")
    ] = None,
    contrast: Annotated[str | None, _define_flag(_CONDITIONS, "A-B", "The two conditions; t tests A minus B.")] = None,
    delay: Annotated[
        float | None,
        _define_flag(_CONDITIONS, "SECONDS", "Haemodynamic delay.", show_default="5 for events, 0 for labels"),
    ] = None,
    tr: Annotated[
        float | None, _define_flag(_CONDITIONS, "SECONDS", "Repetition time.", show_default="from the image")
    ] = None,
    regions: Annotated[
        list[str] | None,
        _define_flag(_SPHERES, "FILE|X,Y,Z", "An atlas, a mask, coordinates in mm or a coordinate file; repeatable."),
    ] = None,
    radius: Annotated[float, _define_flag(_SPHERES, "MM", "Sphere radius.")] = 6.0,
    search: Annotated[float, _define_flag(_SPHERES, "MM", "Radius of the peak search around each coordinate.")] = 0.0,
    mask: Annotated[
        Path | None, _define_flag(_SPHERES, "IMAGE", "Restrict peaks and spheres to this image's nonzero voxels.")
    ] = None,
    test: Annotated[str, _define_flag(_SPHERES, "NAME", "The t-test variant: student or welch.")] = "student",
    skip_empty: Annotated[
        bool, _define_flag(_SPHERES, None, "Skip regions that have no valid voxel.", "--skip-empty")
    ] = False,
    runs: Annotated[
        Path | None, _define_flag(_FOLDS, "FILE", "One run name per frame, if the label file has no run column.")
    ] = None,
    standardise: Annotated[bool, _define_flag(_FOLDS, None, "Standardise each voxel within each run.")] = True,
    stretches: Annotated[
        int, _define_flag(_FOLDS, "N", "Maximum number of time segments to split a single run into.", min=2)
    ] = 5,
    gap: Annotated[
        int | None, _define_flag(_FOLDS, "FRAMES", "Frames excluded between time segments.", min=0, show_default="6 s")
    ] = None,
    peak_frames: Annotated[
        str | None, _define_flag(_FOLDS, "RANGES", "Write features.csv, with peaks from these frames, such as 0-99.")
    ] = None,
    peak_runs: Annotated[
        str | None, _define_flag(_FOLDS, "RANGES", "Write features.csv, with peaks from these runs, such as 1-3,5.")
    ] = None,
    study: dict[str, Any],
) -> None:
    """Compare learners on features extracted from fMRI images.

    Each region's feature is the mean of a sphere around its most task-related voxel. --seeds defaults to 10, and each
    seed runs every fold.
    """
    require_extra("fmri", "nibabel", "Reading brain images")
    # The shell expands `--events *.tsv` into one flag value followed by positional arguments.
    image_paths = [path for path in images or [] if path.suffix.lower() not in _TEXT_SUFFIXES]
    design_paths = [*(labels or []), *(events or []), *(path for path in images or [] if path not in image_paths)]
    if labels and events:
        raise ValueError("Specify --labels or --events, not both.")
    if demo and (image_paths or design_paths):
        raise ValueError("--demo cannot be combined with images, --labels or --events.")
    if not demo and not (image_paths and regions):
        raise ValueError("Specify one or more 4-D images and --regions, or run nbperc fmri --demo.")
    # Validate the learners and the output directory before the slow feature extraction.
    for name in learner or []:
        for spec in catalog.expand(name):
            catalog.create_learner(spec)
    if "out" in study:
        check_output_directory(study["out"].expanduser(), study["overwrite"])

    region_sources: list = [_parse_coordinates(text) or text for text in regions or []]
    if demo:
        demo_scan = make_demo()
        region_sources = region_sources or [demo_scan.atlas]
        extra_attachments = attachments.export_demo_inputs(demo_scan)
        series = ImageSeries(demo_scan.image)
        series.image_names = ["demo"]
        reader = DesignReader([], runs, column, contrast or "house-face", delay, tr)
        design = reader.build_from_labels(series, demo_scan.labels, demo_scan.runs)
    else:
        extra_attachments = []
        series = ImageSeries(image_paths if len(image_paths) > 1 else image_paths[0], multi_pass=True)
        design = DesignReader(design_paths, runs, column, contrast, delay, tr).read_design(series)
    options: dict[str, Any] = {"test": test, "mask": mask, "search": search, "skip_empty": skip_empty}
    features = SphereFeatures(region_sources, radius, contrast=design.contrast, **options)
    is_training = attachments.parse_training_frames(series, design, peak_frames, peak_runs)
    if gap is None and tr:
        gap = compute_guard_frames(tr)

    console = Console(stderr=True, quiet=not study["verbose"])
    with console.status(f"Extracting features from {series.frame_count} frames"):
        folds = sphere_folds(
            features, series, design.labels, design.runs, standardise=standardise, stretches=stretches, gap=gap
        )
        if is_training is None:
            extra_attachments += attachments.export_fixed_features(folds, series, design)
        else:
            extra_attachments += attachments.export_split_features(features, series, design, is_training, standardise)
        dataset = attachments.build_study_dataset(folds, design, radius, extra_attachments)
    if "out" in study and not study["overwrite"]:
        attachments.validate_existing_features(study["out"].expanduser(), dataset)
    del series  # Free the cached frames before training.
    print(*dataset.notes, file=sys.stderr)
    run_comparison(learner or None, [dataset], {"seeds": _DEFAULT_SEED_COUNT} | study)


def _parse_coordinates(text: str) -> tuple[float, ...] | None:
    """Return the numbers in a comma-separated list such as "(-15, 18, 6)", or None if `text` is not one."""
    text = text.replace("−", "-").strip("()[] ")
    if not re.fullmatch(rf"{_NUMBER_PATTERN}(,{_NUMBER_PATTERN})+", text):
        return None
    return tuple(map(float, text.split(",")))


COMMANDS = {"fmri": run_fmri_study}
