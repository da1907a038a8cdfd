"""`sidework demo`: a small shop. shop.py has its jobs, and site.py its pages."""
