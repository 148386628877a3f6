"""Everything that is compiled. Kernels check no bounds and allocate nothing.

Glossary: a *feature* is a row of the weight tables, an *entry* is one feature with its value `x` in
one row of data, a *field* is the column that a feature came from, and a *slope* is the derivative
of the loss by a row's score.
"""
