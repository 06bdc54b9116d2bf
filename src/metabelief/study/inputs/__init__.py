"""What users give a study, made plain: spaces, rows, dates and pools."""
