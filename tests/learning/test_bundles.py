import datetime
import json

import numpy as np
import pytest
import torch

from medengine import Grid, Image, InputError, io, learning

monai = pytest.importorskip("monai")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

STRUCTURES = io.Structures({"bright": ("Bright thing",)})
CPU = torch.device("cpu")
CONFIG = {
    "imports": ["$import glob"],
    "device": "$torch.device('cuda:0' if torch.cuda.is_available() else 'cpu')",
    "image_key": "image",
    "fine": False,
    "pixdim": "$[1, 1, 1] if @fine else [2, 2, 3]",
    "network_def": {
        "_target_": "SegResNet",
        **{"init_filters": 1, "out_channels": 3, "blocks_down": [0], "blocks_up": [], "norm": "batch"},
    },
    "network": "$@network_def.to(@device)",
    "preprocessing": {
        "_target_": "Compose",
        "transforms": [
            {"_target_": "LoadImaged", "keys": "@image_key"},
            {"_target_": "EnsureChannelFirstd", "keys": "@image_key"},
            {"_target_": "Orientationd", "keys": "@image_key", "axcodes": "SPL"},
            {"_target_": "Spacingd", "keys": "@image_key", "pixdim": "@pixdim"},
            {"_target_": "ScaleIntensityd", "keys": "@image_key"},
            {"_target_": "EnsureTyped", "keys": "@image_key", "device": "@device"},
        ],
    },
    "inferer": {"_target_": "SlidingWindowInferer", "roi_size": [8, 8, 8], "device": "$torch.device(0)"},
    "modelname": "$'model.pt' if not @fine else 'other.pt'",
}


def write_bundle(folder, **changes):
    """Its network is set by hand: the last channel wins where the scaled scan is above one half."""
    (folder / "configs").mkdir()
    (folder / "models").mkdir()
    (folder / "configs" / "inference.json").write_text(json.dumps(CONFIG | changes))
    channels = {"0": "background", "1": "other", "2": "bright_thing"}
    metadata = {"network_data_format": {"outputs": {"pred": {"channel_def": channels}}}}
    (folder / "configs" / "metadata.json").write_text(json.dumps(metadata))
    weights = monai.bundle.ConfigComponent(CONFIG["network_def"]).instantiate().state_dict()
    weights["convInit.conv.weight"].zero_()[0, 0, 1, 1, 1] = 1
    weights["conv_final.2.conv.weight"].view(-1)[:] = torch.tensor([0, 0, 20])
    weights["conv_final.2.conv.bias"][:] = torch.tensor([10, 0, 0])
    torch.save(weights, folder / "models" / "model.pt")
    return folder


@pytest.fixture
def scan():
    array = np.zeros((30, 34, 40), np.float32)
    array[4:14, 18:30, 6:16] = 300
    return Image(array, Grid.upright(array.shape, 1.0, (10, -40, 200)))


@pytest.mark.parametrize("box", [np.s_[:, :, :], np.s_[::-1, :, ::-1]])
def test_the_answer_lies_where_the_thing_is(tmp_path, scan, box):
    bounds = scan.grid[2:, 10:, :25].bounds_mm
    found = learning.Bundle(write_bundle(tmp_path), STRUCTURES).probabilities(scan[box], CPU, bounds)[
        "bright"
    ]
    assert np.ptp(found.grid.bounds_mm[:, 0]) < 30
    assert sorted(found.grid.spacing_mm) == pytest.approx([2, 2, 3])
    centre = found.grid.to_world(np.argwhere(found.array > 0.5)).mean(axis=0)
    assert centre == pytest.approx(scan.grid.to_world((8.5, 23.5, 10.5)), abs=1.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pixdim": "$list(range(1, 4))"}, "is code"),
        ({"inferer": {"_target_": "collections.Counter"}}, "only MONAI's"),
        ({"preprocessing": {"_target_": "SaveImaged", "keys": "image"}}, "only MONAI's"),
        ({"network_def": {"_target_": "DenseNet121", "pretrained": True}}, "would download"),
        ({"pixdim": "@absent"}, "does not define absent"),
    ],
)
def test_a_bundle_runs_no_code_of_its_own(tmp_path, scan, changes, message):
    with pytest.raises(InputError, match=message):
        learning.Bundle(write_bundle(tmp_path, **changes), STRUCTURES).probabilities(scan, CPU)


def test_weights_that_hold_other_objects_and_unknown_labels_are_refused(tmp_path, scan):
    torch.save({"model": datetime.date(2020, 1, 1)}, write_bundle(tmp_path) / "models" / "model.pt")
    with pytest.raises(InputError, match="weights alone"):
        learning.Bundle(tmp_path, STRUCTURES).probabilities(scan, CPU)
    with pytest.raises(InputError, match="is named aorta"):
        learning.Bundle(tmp_path, io.Structures({"aorta": ()}))
