setup: .venv/.precompiled

# Only a matter of speed, so a Java that cannot do it does not fail the set-up.
.venv/.precompiled: .venv/.installed | java
	-$(BIN)/trimtab precompile
	@touch $@
