"""Write a model in the formats that engines take, and cache those files."""
