# Are five latent factors enough to explain one asset's returns, or do single assets add something?
# A small global p-value says that they are not enough. The data have a row per period and a column per asset.
#   nfs screen returns.csv --target ASSET --config configs/asset_prices.yaml
# To test named factors in place of latent ones, add:
#   --response factors.csv --condition-on MKT,SMB,HML --n-factors 0
n_factors: 5  # the model under test
given: factors
correction: by  # returns stay correlated, with either sign, once the factors are removed
background: never  # a background would stand in for the factors that the model lacks
