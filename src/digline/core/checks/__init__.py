"""The checks that judge one answer. Import them from `digline.core`."""
