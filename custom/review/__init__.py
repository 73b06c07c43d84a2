"""`clinical-bundles review`: the local page on which a reader corrects and signs results.

`server` answers the page in `static`. A request opens a `study`, which saves each step in `review.json` and measures it
at once with `heart`. `publishing` then writes the result files, by the code that `measure` runs.
"""
