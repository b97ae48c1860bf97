"""Files: uploads, storage in a folder or S3, access control and quotas."""
