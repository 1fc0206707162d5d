"""The k-means kernels: plain jitted Python, on the vectors, pointers and threads of `runtime`.

An iteration is `assign.assign`, which labels the rows; `moves.accumulate`, which moves those that changed between the
clusters' sums; and `update.means`. `loop` calls them in turn. Only `dense` and `sparse` know how a row is stored, and
`layouts` picks between them.
"""
