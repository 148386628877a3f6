"""From the arguments of a fit to a fitted state. `driver.py` has the steps that all fits share."""
