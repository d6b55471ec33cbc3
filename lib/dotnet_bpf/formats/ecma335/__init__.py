""".NET assemblies: the PE container, metadata, signatures, IL and portable PDBs."""
