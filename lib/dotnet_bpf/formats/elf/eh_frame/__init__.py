"""The call frame information in .eh_frame."""
