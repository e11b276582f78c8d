"""Files for people: the HTML report, Data Docs and spreadsheets."""
