"""Small scans and masks in the forms that users have, for the tests of medengine.io."""

import itertools

import nibabel
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from medengine import Grid, Image
from medengine.io import Structures

AORTA = Structures(
    names={
        "aorta": ("aorta", "thoracic_aorta"),
        "brachiocephalic": ("brachiocephalic_trunk",),
        "left_carotid": ("common_carotid_artery_left",),
        "left_subclavian": ("subclavian_artery_left",),
    },
    codings=(
        {"aorta": 1, "brachiocephalic": 2, "left_carotid": 3, "left_subclavian": 4},
        {"aorta": 52, "brachiocephalic": 54, "left_carotid": 58, "left_subclavian": 56},
    ),
)
GRID = Grid.upright((8, 20, 24), (2.5, 1.5, 1.25), (-14.0, -20.0, 100.0))
AXIS_ORDERS = list(itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)))


def body(grid=GRID, seed=0):
    """Noisy air around fat around muscle; no two slices are alike."""
    _, y, x = np.indices(grid.shape)
    radius = np.hypot(y / grid.shape[1] - 0.5, x / grid.shape[2] - 0.5)
    clean = np.select([radius < 0.3, radius < 0.42], [50, -100], -1000)
    return Image((clean + np.random.default_rng(seed).integers(-20, 21, grid.shape)).astype(np.int16), grid)


def vessels(values=(1, 2, 3, 4)):
    """A thick structure with three small ones on top."""
    array = np.zeros(GRID.shape, np.uint8)
    array[1:6, 5:15, 4:20] = values[0]
    for value, x in zip(values[1:], (5, 10, 15), strict=False):
        array[6, 9:11, x : x + 2] = value
    return array


def turned(image, order, signs):
    """The same voxels in the same places, stored in another order."""
    array = image.array.transpose(order)
    swapped = Image(array, Grid(array.shape, image.grid.affine[:, [*order, 3]]))
    return swapped[tuple(slice(None, None, sign) for sign in signs)]


def assert_same(image, expected):
    image, expected = image.upright(), expected.upright()
    assert image.grid.matches(expected.grid), (image.grid, expected.grid)
    np.testing.assert_array_equal(image.array, expected.array)


def ras(grid):
    return np.diag([-1, -1, 1, 1]) @ grid.affine[:, [2, 1, 0, 3]]


def nifti(array, grid=GRID):
    return nibabel.Nifti1Image(array.T, ras(grid), dtype=array.dtype)


def saved(image, path):
    nibabel.save(image, path)
    return path


def slices(image, number=1, **tags):
    """A CT series with a data set for each plane of the image. A tag given as a list varies by slice."""
    series_uid = f"2.25.7{number}"
    steps, spacing = image.grid.affine[:3, :3], image.grid.spacing_mm
    datasets = []
    for index, plane in enumerate(image.array):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.update(
            {
                "SOPClassUID": uid.CTImageStorage,
                "SOPInstanceUID": uid.generate_uid(),
                "Modality": "CT",
                "ImageType": "ORIGINAL\\PRIMARY\\AXIAL",
                "PatientID": "PATIENT-7",
                "StudyInstanceUID": "2.25.6",
                "StudyDate": "20240229",
                "FrameOfReferenceUID": "2.25.5",
                "SeriesInstanceUID": series_uid,
                "SeriesNumber": number,
                "InstanceNumber": index + 1,
                "ImagePositionPatient": decimals(image.grid.to_world([index, 0, 0])),
                "ImageOrientationPatient": decimals([*steps[:, 2] / spacing[2], *steps[:, 1] / spacing[1]]),
                "PixelSpacing": decimals(spacing[1:]),
                "SliceThickness": decimals(spacing[:1]),
                "RescaleSlope": 1,
                "RescaleIntercept": -1024,
            }
        )
        dataset.update(
            {key: value[index] if isinstance(value, list) else value for key, value in tags.items()}
        )
        stored = np.rint((plane.astype(float) - dataset.RescaleIntercept) / dataset.RescaleSlope)
        dataset.set_pixel_data(stored.astype("<i2"), "MONOCHROME2", 16, generate_instance_uid=False)
        datasets.append(dataset)
    return datasets


def decimals(values):
    return [f"{value:.7f}" for value in values]


def folder_of(datasets, folder, seed=0):
    """Saves data sets under shuffled names with no suffix."""
    folder.mkdir(parents=True, exist_ok=True)
    start = len(list(folder.iterdir()))
    for number, dataset in zip(np.random.default_rng(seed).permutation(len(datasets)), datasets, strict=True):
        dataset.save_as(folder / f"IM{start + number}", enforce_file_format=True)
    return folder


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def multiframe(datasets):
    """The slices as one enhanced file."""
    moved = {
        "PlanePositionSequence": ["ImagePositionPatient"],
        "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
        "FrameContentSequence": ["TemporalPositionIndex"],
        "MRDiffusionSequence": ["DiffusionBValue"],
    }
    shared = {
        "PlaneOrientationSequence": ["ImageOrientationPatient"],
        "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    }

    def groups(dataset, layout):
        taken = {
            name: [item(**{key: dataset.pop(key).value for key in keys})]
            for name, keys in layout.items()
            if keys[0] in dataset
        }
        return item(**taken)

    whole = datasets[0]
    whole.PerFrameFunctionalGroupsSequence = [groups(dataset, moved) for dataset in datasets]
    whole.SharedFunctionalGroupsSequence = [groups(whole, shared)]
    whole.PixelData = b"".join(dataset.PixelData for dataset in datasets)
    whole.NumberOfFrames, whole.SOPClassUID = len(datasets), uid.EnhancedCTImageStorage
    return whole
