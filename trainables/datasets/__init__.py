"""The built-in datasets: where they are found, how they are prepared, and how they are split."""
