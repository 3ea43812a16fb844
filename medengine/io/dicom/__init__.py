"""DICOM: files to frames, frames to stacks, one stack to an image."""
