"""The constants and layouts that the BPF programs share with Python. All but layout.py is generated from bpf/abi."""
