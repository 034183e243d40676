"""The paper's heads and networks, its three statistics, and their null pools."""
