"""The networks of the aorta plugin and how they are trained."""
