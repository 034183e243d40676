# The literal recipe of Fan, Wang and Zhao: a deep regression network and score network per variable on raw inputs,
# a projection from reserved rows, and normal critical values. The numbers are this project's choices.
# Its p-values are far too small, so use it for comparison only.
#   nfs screen runs/demo/demo_data.csv --target y --config configs/paper.yaml
head: deep
trunk: false
calibration: asymptotic
reserved_rows: 10
n_factors: 5
serial: never
clip_outliers: false
