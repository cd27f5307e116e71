"""Runs suites: hands out cases, calls targets and judges, limits the spend and records the run.

It knows no pytest. To run a suite, a caller

1. makes a `Coordinator` from the `Settings`, one for the whole session;
2. turns the rows that it wants into a `RunPlan`, and gives that to a `SuiteWorker`;
3. has the worker run each case, and reports the gate's rows to the suite's `SuiteRun`;
4. calls `Coordinator.close`, which stores the runs and writes any promotion.

Workers may be in other processes than the coordinator, so only plain data passes between the two.
"""
