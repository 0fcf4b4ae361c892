"""Each op's arithmetic, written once over `Lanes` for both backends."""
