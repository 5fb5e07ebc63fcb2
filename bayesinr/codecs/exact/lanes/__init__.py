"""The `exact` codec's fast method, which codes sixteen rows of a plane at a time, in vector lanes.

| module | its job |
|---|---|
| `planes` | Laying a plane out by wavefronts |
| `weights`, `predictor` | A tile's predictors, and predicting a wavefront with one |
| `tokens`, `tables` | Turning errors into symbols, and learning how often each occurs |
| `rans` | What the two halves of the entropy coder share |
| `points`, `fit` | Sampling a few positions, and fitting the predictors to them |
| `encode`, `decode` | The loop over the wavefronts, and each half of the entropy coder |

docs/format-exact.md defines the bytes.
"""
