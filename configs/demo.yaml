# The demo's data again, with the follow-up tests.
#   nfs demo
#   nfs screen runs/demo/demo_data.csv --config configs/demo.yaml
target: y
stepwise: true
curvature: true
interact_with: factors
top_pairs: 4
