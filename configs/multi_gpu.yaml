# Deep heads on four GPUs of one machine. Each GPU takes a share of the variables.
#   nfs screen data.parquet --target y --config configs/multi_gpu.yaml
# On two such machines, run this on each, with its own RANK:
#   torchrun --nnodes 2 --nproc-per-node 4 --node-rank RANK --master-addr HOST \
#     -m nfs_lightning screen data.parquet --target y --config configs/multi_gpu.yaml --num-nodes 2
head: deep
accelerator: cuda
devices: 4
