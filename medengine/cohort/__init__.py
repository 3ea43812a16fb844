"""Many cases with one call: finding them, running them on workers, resuming, and the summary."""
