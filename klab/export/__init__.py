"""`klab export`: one variant as one file that needs neither klab nor CuPy."""
