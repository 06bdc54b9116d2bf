"""Features that describe an arm: numbers, categories and text."""
