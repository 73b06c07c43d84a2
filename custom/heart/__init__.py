"""All that we know of hearts, in arrays and millimetres. Nothing here reads a file or a config, or draws a page.

`outlining` turns a network's answers into masks, and `study.examine` turns a study's masks into its measurements.
`measures` lists those measurements, and `reasons` lists why one can be blank.
"""
