package draintest

// Verdict is Config.Check with the failure returned, for checks that need a real *testing.T.
var Verdict = Config.check
