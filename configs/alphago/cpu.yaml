# 9x9 on a laptop
size: 9
