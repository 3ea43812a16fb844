"""Thoracic aorta diameters on chest CT."""
