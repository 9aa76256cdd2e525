import gc
import importlib.util
import re

import pytest
import torch

if importlib.util.find_spec("hypothesis"):  # which `make test-gpu` does without
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=60,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


# The tests of `make check`, as patterns of their ids. Between them they pass through every layer.
QUICK = [
    r"operators/.*\[(onnxruntime|torch)(-[A-Z][^]]*)?]",
    r"convert/test_foreign_nodes\.py",
    r"detectors/test_same_detections\.py::test_any_photo_and_batch\[mask-torchscript",
    r"export/test_export\.py::.*torchscript",
    r"production/test_c_api\.py",
    r"production/test_compatibility\.py::test_(stored_pickles|a_stored)",
    r"trt/test_build_engines\.py::test_suppression\[python",
]

# The tests of `make test-more`. Each is a costly further case of a test that `make test` runs.
MORE = [
    r"test_a_right_export\[([3-9]|\d\d)]",
    r"test_a_trained_detector_keeps_its_numbers_and_its_accuracy\[True-dynamo",
    r"test_any_photo_and_batch\[(keypoint-dynamo|mask-dynamo-False)",
    r"test_same_detections\.py::test_no_detections\[(faster.*True|mask.*False|keypoint.*True)",
    r"test_tensorrt_builds_it\[(faster|keypoint-True|mask-True)",
    r"test_build_engines\.py::test_the_examples\[(rfcn.*16|crop.*|deformable.*|region.*32)]",
    r"test_export_command\.py::test_examples\[((rfcn|crop).*fp16|(deformable|region).*dynamo)]",
    r"test_every_rcnn_of_torchvision_exports\[(fasterrcnn_resnet50|.*320_fpn|keypoint|.*_v2)",
    r"test_swin_shifts_its_windows.*Block-torchscript",
    r"test_families\.py::test_a_family\[(faster|faster-fpn|cascade-mask|mask-dc5)]",
    r"mmdet/test_families\.py::test_a_family\[(faster-dconv|mask-swin|mask-c4)",
    r"mmdet/test_families\.py::test_a_family\[(htc|scnet|scoring|legacy|point|sparse|soft|carafe)",
    r"mmdet/test_families\.py::test_a_family\[(m?dpool|roi-pool|panoptic)",
    r"mmdet/test_families\.py::test_half_precision\[(?!cascade)",
    r"mmdet/test_panoptic\.py::test_(the_segments\[True|eval)",
    r"test_gliding_(vertex\[half|boxes_that)|test_a_square_border",
    r"test_further_families\.py::test_(a_further_family\[panoptic|other|eval|point_rend_that)",
    r"mmdet/test_families\.py::test_(other_exports_pass|eval_and_int8)",
    r"test_a_deformable_mask_rcnn\[False",
    r"test_a_git_url_for_one_architecture",
    r"detectron2/test_families\.py::test_half_precision\[mask-c4",
    r"test_a_detector_matches_and_builds\[(rotated-faster|roi-transformer)",
    r"test_other_kinds_of_file_get_the_same_layers\[(end to end|portable)",
    r"test_torchvisions_own_proposal_counts_and_91_classes",
    r"detectron2/test_rotated_detectors\.py::test_half_precision",
    r"frameworks/.*::test_tuning",
    r"test_another_gcc_takes_the_sources",
    r"test_the_error_is_the_spread",
    r"test_stock_detectors\[faster",
    r"test_they_are_the_classifiers_own\[(plain|portable|dynamo)",
    r"test_given_boxes\.py::test_other_kinds_of_file\[(portable|dynamo)",
    r"test_class_scores_and_embeddings\[(c4|rotated|oriented)",
    r"test_box_heads\.py::test_given_boxes\[(rotated|keypoints|roi-transformer)",
    r"test_objects_that_fill_a_tile",
    r"test_two_stages_with_a_mask|test_grounding_dino",
    r"test_in_wine\.py::test_pytorch",
    r"test_a_whole_model_exports_and_builds\[(rt|d-fine|mask)",
    r"test_a_whole_stock_export_converts\[(rt|d-fine|deformable)",
    r"test_one_feature_map_a_fixed_size|test_it_stays_on_the_device\[keypoint-True",
    r"test_the_example_(trains|fine_tunes)",
    r"test_verify_excuses_the_ties_of_float16|higher_threshold_for_ties\[True",
    r"test_with_no_annotations_the_file_runs_as_it_was_tuned",
    r"test_a_calibration_on_dim_photos|test_a_great_loss_writes_nothing\[True",
    r"test_a_portable_file_for_tensorrt_builds|test_a_terminal_shows_each_step",
    r"test_half_precision_from_the_command_line_to_an_engine",
    r"mmdet/test_families\.py::test_a_family\[(cascade-mask|mask-mdconv)",
    r"test_a_named_model_from_a_checkpoint|test_a_bare_machine_gets",
    r"test_swin_shifts_its_windows.*Block-dynamo|test_the_examples\[region",
    r"test_masks_with_no_truth_are_checked|test_an_int8_file_becomes_portable",
    r"test_a_model_of_more_than_two_gigabytes|test_a_position_embedding_of_a_fixed_size\[dynamo",
    # Only three poolings have those variants. For the others, they run the kernel of `taps`.
    r"emulated-cuda-(direct|lines)-(\w*Rotated|\w*Pool|PSRoIAlign|\w*NMS|Deform|RoIPool)",
    r"test_one_photo_is_enough_to_(tune|quantize\[False)",
]

# They start first, so that no worker is left alone with one of them at the end.
SLOW_FILES = (
    *("test_same_detections.py", "test_packaging.py", "test_no_false_alarms.py"),
    *("test_build_engines.py", "test_docs.py"),
)


def pytest_configure():
    """ONNX Runtime's idle threads spin by default, on cores that the other workers need."""
    import onnxruntime  # after PyTorch, whose builds from conda-forge need their own libstdc++

    initialise = onnxruntime.SessionOptions.__init__

    def without_spinning(options):
        initialise(options)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")

    onnxruntime.SessionOptions.__init__ = without_spinning


def pytest_collection_finish():
    """Spares each full collection the modules and the tests, which live to the end."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)
    for mark, patterns in ((pytest.mark.quick, QUICK), (pytest.mark.more, MORE)):
        pattern = re.compile("|".join(patterns))
        for item in items:
            if pattern.search(item.nodeid):
                item.add_marker(mark)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, and none was found")
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def private_timing_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
