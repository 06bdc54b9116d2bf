_about_: no log
