"""From a data set to the rows that are clustered: `preparation` runs a list of steps, and `model` stores them."""
