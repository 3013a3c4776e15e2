"""Sets the best model beside simple alternatives which, unlike parity's reference, share none of its faults."""
