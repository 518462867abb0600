"""The compiled work on one person, in the symbols of ``docs/estimation.md``.

Row r has the predictor ``eta = sum_k lambda_rk theta_k``, with ``theta_0 = 1``. The factors are affine in the
person's independent standard normals, ``theta = Theta (1, u)``, and the nodes are ``u = m + T z``.
Factors are numbered 1 to K and dimensions 1 to D. The kernels treat ``u_l`` as one more factor, number K + l.
"""
