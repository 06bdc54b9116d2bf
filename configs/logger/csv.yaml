_about_: losses in a CSV file in the output folder
