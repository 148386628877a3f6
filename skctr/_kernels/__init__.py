"""Everything that is compiled. Kernels check no bounds and allocate nothing.

Glossary:

- A *feature* is a row of the parameter tables, and a *field* is the column that it came from.
- An *entry* is one feature, with its value `x`, in one row of data.
- A *gradient* is the derivative of the loss by a row's score, unless it says by what.
- An *increment* is what a row adds to AdaGrad's accumulators.
"""
