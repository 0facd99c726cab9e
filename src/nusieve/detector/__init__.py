"""The detector: its response table, smearing, and the quantities that it measures."""
