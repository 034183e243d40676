# Is a factor model enough to forecast industrial production a month ahead, given its present value?
# A small global p-value says no, and the table names the series that add something.
# The data are a raw monthly FRED-MD download. For another series, change target and condition_on together.
#   nfs screen fred_md.csv --config configs/fred_md.yaml
target: INDPRO
condition_on: INDPRO
lead: 1
n_factors: 8  # the model under test; auto asks whether any number of factors is enough
background: never  # a background would stand in for the factors that the model lacks
